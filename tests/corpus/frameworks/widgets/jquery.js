import $ from 'jquery';

$(() => $.getJSON('/data/trails.json').then((trails) => $('#spinner').delay(300).fadeOut(600).promise().then(() => {
  $('#spinner').remove();
  const rows = trails.map(({ name }, i) => $('<p>').text(`Guide to the ${name}`).hide().appendTo('main').delay(i * 150).slideDown(400));
  $({ miles: 0 }).animate({ miles: trails.reduce((sum, { miles }) => sum + miles, 0) }, {
    duration: 1500, step: (miles) => $('h1').text(`${Math.floor(miles)} miles in all`),
  });
  $.when(...rows.map((row) => row.promise())).then(() => $('<p>').text(`${rows.length} guides shown`).appendTo('main'));
})));
