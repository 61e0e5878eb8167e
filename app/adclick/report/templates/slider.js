// Drives "Where to cut". A cut is a threshold with its figures, from slider_data in quality.py.
const element = (id) => document.getElementById(id);
const { stops, budgets } = JSON.parse(element("cuts").textContent);
const slider = element("slider");
const isInConsole = getComputedStyle(element("cut").parentElement).display !== "none";
const visitors = ({ tn, fp, fn, tp }) => tn + fp + fn + tp;
const text = (value, style) => (Number.isNaN(value) ? "n/a" : value.toLocaleString("en", style));
const share = (value) => text(value, { style: "percent", maximumFractionDigits: 1 });
const money = (value) => text(value, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const short = (value) => Number(value.toPrecision(4));
// The other thresholds are already as short as they can be and still select the same visitors.
const named = (cut) => (cut === stops[slider.defaultValue] ? short(cut.threshold) : cut.threshold);
const entered = (id) => (element(id).validity.valid ? element(id).valueAsNumber : NaN);

// A budget, where one is entered, wins over the slider and moves it.
function chosenCut() {
  const budget = entered("budget") / 100;
  if (Number.isNaN(budget)) return stops[slider.value];
  const cut = budgets.find((one) => one.share <= budget + 1e-9) ?? budgets.at(-1);
  slider.value = stops.findLastIndex((stop) => stop.threshold <= cut.threshold);
  return cut;
}

function update() {
  const cut = chosenCut();
  const value = entered("value");
  const cost = entered("cost");
  // For 1,000 visitors: what the clicks are worth, less what the impressions cost.
  const profit = (at) => (1000 * (at.tp * value - (at.tp + at.fp) * cost)) / visitors(at);
  const figures = {
    threshold: named(cut),
    option: `--threshold ${cut.threshold}`,
    cut: cut.threshold,
    targeted: share(cut.share),
    reached: share(cut.tp / (cut.tp + cut.fn)),
    profit: money(profit(cut)),
    everyone: money(profit(stops[0])),
    shortfall: shortfall(entered("budget") / 100, cut),
  };
  for (const cell of ["tn", "fp", "fn", "tp"]) figures[cell] = text(Math.round(cut[cell]));
  for (const [id, figure] of Object.entries(figures)) element(id).textContent = figure;
  slider.setAttribute("aria-valuetext", `${figures.threshold}: ${figures.targeted} of visitors`);

  const best = stops.reduce((most, stop) => (profit(stop) > profit(most) ? stop : most));
  const marker = element("best");
  marker.hidden = !(profit(best) > 0);
  marker.value = stops.indexOf(best);
  marker.style.setProperty("--place", marker.value / slider.max);
  element("advice").textContent = advice(value, cost, best, profit(best));
  // The console's page around this frame offers to save the cut.
  if (isInConsole) parent.postMessage({ threshold: cut.threshold }, "*");
}

function shortfall(budget, cut) {
  const isFarBelow = budget - cut.share > Math.min(0.005, budget / 10);
  if (!(isFarBelow && cut.next_share > budget)) return "";
  const remedy = isInConsole ? "use “Only the likeliest” on “Score”" : "give predict --top and a number of rows";
  return (
    `No threshold targets ${share(budget)} of visitors. Those with equal probabilities go ` +
    `together, so the share jumps from ${share(cut.share)} to ${share(cut.next_share)}. ` +
    `To fill the budget exactly, ${remedy}.`
  );
}

function advice(value, cost, best, profit) {
  if (document.querySelector(".fields :invalid")) {
    return "A value or a cost cannot be negative, and a budget is from 0 to 100.";
  }
  if (Number.isNaN(value + cost)) return "Enter a value and a cost to see what earns most.";
  if (!(profit > 0)) {
    return "No cut pays: on the test rows, no threshold earns more than its impressions cost.";
  }
  const remedy = isInConsole
    ? "enter these costs on “Model”"
    : `train with --click-value ${value} --impression-cost ${cost}`;
  return (
    `▲ On the test rows, threshold ${named(best)} earns most: ${money(profit)} for each ` +
    `1,000 visitors. An impression breaks even at ${short(cost / value)}; to use that, ${remedy}.`
  );
}

function moveTo(stop) {
  slider.value = stop;
  element("budget").value = "";
  update();
}

slider.addEventListener("input", () => moveTo(slider.value));
element("best").addEventListener("click", () => moveTo(element("best").value));
document.addEventListener("input", update);
window.addEventListener("pageshow", update);
update();
