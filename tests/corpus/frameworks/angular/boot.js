import 'zone.js';
import '@angular/compiler';

// Static imports would let the bundler run Angular's shared chunks before the compiler that they need.
import('./main.ts');
