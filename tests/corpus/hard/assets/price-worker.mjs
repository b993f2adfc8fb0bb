import {withTax} from '/_/file/assets/tax.mjs?delay=300';

onmessage = ({data}) => postMessage(withTax(data));
