<script>
  import { cubicOut } from 'svelte/easing';
  import { Spring, Tween } from 'svelte/motion';
  import { getJson } from '../data.js';

  const total = new Tween(0, { duration: 1800, easing: cubicOut });
  const longest = new Spring(0, { stiffness: 0.05, damping: 0.4 });
  let span = $state('');

  getJson('/data/trails.json').then((trails) => {
    total.target = trails.reduce((sum, { miles }) => sum + miles, 0);
    longest.target = trails.at(-1).miles;
    span = `From ${trails[0].name} to ${trails.at(-1).name}`;
  });

  const typed = (node, text) => ({
    duration: text.length * 50,
    tick: (part) => { node.textContent = text.slice(0, Math.floor(text.length * part)); },
  });
</script>

<p>{Math.floor(total.current)} miles in all</p>
<p>Longest is {Math.round(longest.current)} miles</p>
{#if span}<p in:typed={span}></p>{/if}
