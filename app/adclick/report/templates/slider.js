const element = (id) => document.getElementById(id);
const decisions = JSON.parse(element("decisions").textContent);
const write = (id, value, options) => {
  element(id).textContent = Number.isNaN(value) ? "n/a" : value.toLocaleString("en", options);
};

function update() {
  const { threshold, ...matrix } = decisions[element("slider").value];
  const { tn, fp, fn, tp } = matrix;
  const visitors = tn + fp + fn + tp;
  const value = element("value").valueAsNumber;
  const cost = element("cost").valueAsNumber;
  const money = { minimumFractionDigits: 2, maximumFractionDigits: 2 };

  write("threshold", threshold, { maximumSignificantDigits: 4 });
  for (const [cell, count] of Object.entries(matrix)) write(cell, count);
  write("targeted", (tp + fp) / visitors, { style: "percent", maximumFractionDigits: 1 });
  write("profit", (1000 * (tp * value - (tp + fp) * cost)) / visitors, money);
  write("everyone", (1000 * ((tp + fn) * value - visitors * cost)) / visitors, money);
  element("advice").textContent =
    cost < value
      ? `An impression breaks even at ${Number((cost / value).toPrecision(4))}. To use that ` +
        `threshold, train with --click-value ${value} --impression-cost ${cost}.`
      : "Enter a click's value and a lower cost of one impression to see what pays.";
}

document.addEventListener("input", update);
update();
