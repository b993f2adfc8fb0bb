<script>
  import { fade, fly, slide } from 'svelte/transition';
  import { getJson } from '../data.js';

  let arrived = $state(0);
</script>

{#await getJson('/_/file/data/trails.json?delay=150')}
  <p out:fade={{ duration: 600 }}>Fetching trails</p>
{:then trails}
  {#each trails as trail, i (trail.id)}
    <p in:fly|global={{ y: 20, delay: i * 200, duration: 500 }} onintroend={() => arrived++}>{trail.name}: {trail.miles} miles</p>
  {/each}
  {#if arrived === trails.length}
    <h2 transition:slide>All {arrived} trails are listed</h2>
  {/if}
{/await}

<style>
  h2 { letter-spacing:3px; }
</style>
