import { AsyncPipe } from '@angular/common';
import { HttpClient } from '@angular/common/http';
import { Component, inject } from '@angular/core';
import { Title } from '@angular/platform-browser';
import { ActivatedRoute } from '@angular/router';

@Component({
  selector: 'app-reports',
  imports: [AsyncPipe],
  template: '@for (report of reports | async; track report) { <p>{{ report }}</p> }',
})
class Reports {
  reports = inject(HttpClient).get(`/data/reports/${inject(ActivatedRoute).snapshot.params.id}.json`);
}

@Component({
  selector: 'app-trail',
  imports: [Reports],
  template: `
    <h1>{{ trail.name }}</h1>
    @defer (on idle) { <p>Region: {{ trail.region }}</p> }
    @defer (on timer(1500ms)) { <p>Allow {{ trail.miles / 3 }} hours</p> }
    <div style="height: 3500px"></div>
    @defer (on viewport) { <app-reports /> } @placeholder (minimum 500ms) { <p>Reports to come</p> }
    <div style="height: 2000px"></div>`,
})
export class Trail {
  trail = inject(ActivatedRoute).snapshot.data.trail;

  constructor() {
    inject(Title).setTitle(this.trail.name);
  }
}
