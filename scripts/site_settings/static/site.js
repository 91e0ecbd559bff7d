for (const place of document.querySelectorAll(".plot")) {
  const figure = JSON.parse(place.firstElementChild.textContent);
  Plotly.newPlot(place, { ...figure, config: { responsive: true, displayModeBar: false } });
}
