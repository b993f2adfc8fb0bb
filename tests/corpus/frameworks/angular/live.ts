import { AsyncPipe, DatePipe } from '@angular/common';
import { HttpClient } from '@angular/common/http';
import { Component, inject } from '@angular/core';
import { map, switchMap, timer } from 'rxjs';

// Both timers run inside the zone, so the app never becomes stable.
@Component({
  selector: 'app-live',
  imports: [AsyncPipe, DatePipe],
  template: `
    @if (weather | async; as weather) { <p>Wind {{ weather.knots }} knots</p> }
    @if (now | async; as now) { <p>Updated at {{ now | date: 'mediumTime' }}</p> }`,
})
export class Live {
  http = inject(HttpClient);
  weather = timer(300, 2000).pipe(switchMap(() => this.http.get('/_/json?knots=18')));
  now = timer(0, 1000).pipe(map(() => new Date()));
}
