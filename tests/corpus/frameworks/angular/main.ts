import { HttpClient, provideHttpClient } from '@angular/common/http';
import { Component, enableProdMode, inject, provideZoneChangeDetection } from '@angular/core';
import { bootstrapApplication } from '@angular/platform-browser';
import { provideRouter, RouterLink, RouterOutlet, type Routes } from '@angular/router';
import { List } from './list';

@Component({
  selector: 'app-root',
  imports: [RouterLink, RouterOutlet],
  template: '<nav><a routerLink="/">Trails</a> <a routerLink="/live">Weather</a></nav><router-outlet />',
})
class App {}

const routes: Routes = [
  { path: '', component: List, title: 'All trails' },
  {
    path: 'trail/:id',
    loadComponent: () => import('./trail').then((m) => m.Trail),
    resolve: { trail: (route) => inject(HttpClient).get(`/data/trails/${route.params.id}.json`) },
  },
  { path: 'search', loadComponent: () => import('./search').then((m) => m.Search) },
  { path: 'live', loadComponent: () => import('./live').then((m) => m.Live) },
];

enableProdMode();
bootstrapApplication(App, { providers: [provideZoneChangeDetection(), provideRouter(routes), provideHttpClient()] });
