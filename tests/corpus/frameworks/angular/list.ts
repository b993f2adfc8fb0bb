import { HttpClient } from '@angular/common/http';
import { ApplicationRef, Component, inject, NgZone } from '@angular/core';
import { RouterLink } from '@angular/router';
import { delay } from 'rxjs';

// Plain fields, so nothing is drawn unless zone.js notices the task that set them.
@Component({
  selector: 'app-list',
  imports: [RouterLink],
  styles: 'a { color: rgb(20, 90, 50); }',
  template: `
    @for (trail of trails; track trail.id) {
      <p><a [routerLink]="['/trail', trail.id]">{{ trail.name }}</a>: {{ trail.miles }} miles</p>
    }
    <p>App is {{ stable ? 'stable' : 'busy' }}</p>`,
})
export class List {
  trails = [];
  stable = false;

  constructor() {
    const zone = inject(NgZone);
    inject(HttpClient).get<[]>('/data/trails.json').pipe(delay(600)).subscribe((trails) => { this.trails = trails; });
    inject(ApplicationRef).whenStable().then(() => zone.run(() => { this.stable = true; }));
  }
}
