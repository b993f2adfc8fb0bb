import { AsyncPipe } from '@angular/common';
import { HttpClient } from '@angular/common/http';
import { Component, inject } from '@angular/core';
import { ActivatedRoute } from '@angular/router';
import { debounceTime, exhaustMap, first, map, retry, switchMap, timeout, timer } from 'rxjs';
import { flaky, job } from '../data.js';

@Component({
  selector: 'app-search',
  imports: [AsyncPipe],
  template: `
    @for (trail of matches | async; track trail.id) { <p>Match: {{ trail.name }}</p> }
    @if (huts | async; as huts) { <p>{{ huts.open }} huts open</p> }
    @if (plan | async; as plan) { <p>Route of {{ plan.miles }} miles planned</p> }`,
})
export class Search {
  http = inject(HttpClient);
  matches = inject(ActivatedRoute).queryParams.pipe(
    debounceTime(400),
    switchMap(({ q }) => this.http.get<{ name: string }[]>('/data/trails.json').pipe(
      timeout(3000),
      map((trails) => trails.filter(({ name }) => name.toLowerCase().includes(q))),
    )),
  );
  huts = this.http.get(flaky(2, { open: 12 })).pipe(retry({ count: 3, delay: (_, attempt) => timer(attempt * 500) }));
  status = this.http.get<{ state: string }>(job(4, { miles: 41 }));
  plan = timer(0, 500).pipe(exhaustMap(() => this.status), first(({ state }) => state === 'done'));
}
