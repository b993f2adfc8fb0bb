onmessage = ({ports: [port]}) => {
  port.onmessage = ({data}) => {
    const until = performance.now() + 300;
    while (performance.now() < until);
    port.postMessage(data * 2);
  };
};
