let visits = 0;
onconnect = ({ports: [port]}) => port.postMessage(++visits);
