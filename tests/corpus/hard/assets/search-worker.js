postMessage({type: 'ready'});
onmessage = async ({data: term}) => {
  postMessage({type: 'progress'});
  const index = await (await fetch('/_/json?delay=400&shard=7')).json();
  const {hits} = await (await fetch(`/_/json?delay=400&hits=${index.shard * 3}`)).json();
  postMessage({type: 'result', term, hits});
};
