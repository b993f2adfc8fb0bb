import { axisBottom, interpolateRound, json, scaleLinear, select, transition } from 'd3';

const trails = await json('/data/trails.json');
const x = scaleLinear([0, 30], [0, 600]);
const chart = select('svg');
chart.append('g').attr('transform', 'translate(0, 200)').transition(transition().duration(500)).call(axisBottom(x));
const rows = chart.selectAll('.row').data(trails).join('g').attr('transform', (_, i) => `translate(0, ${i * 30})`);
const growth = rows.transition().delay((_, i) => i * 150).duration(900);
rows.append('rect').attr('height', 20).attr('width', 0);
rows.append('text').attr('y', 15);
growth.select('rect').attr('width', ({ miles }) => Math.round(x(miles)));
growth.select('text').textTween(({ name, miles }) => (part) => `${name} ${interpolateRound(0, miles)(part)} mi`);
await growth.end();
chart.append('text').attr('y', 250).text(`${trails.length} trails charted`);
