// Read the controls, ask both sides, and draw.
const byId = (id) => document.getElementById(id);
const { points, queries } = JSON.parse(byId("data").textContent);
const SIDE = 600; // of the map's viewBox
const LONG = 0.1; // of the map's side
const MARKS = { pass: "✓", fail: "✗", unclear: "?" };
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const truths = queries.map((asked) => exactNeighbours(points, asked));
const indexes = new Map();
let query = queries[0];
let sample; // the settings, and the answers to all the queries under them

function measure() {
  const settings = {
    width: byId("width").valueAsNumber,
    invertedHeap: byId("inverted-heap").checked,
    halvedBound: byId("halved-bound").checked,
  };
  if (!indexes.has(settings.halvedBound)) indexes.set(settings.halvedBound, new GraphIndex(points, settings));
  const index = indexes.get(settings.halvedBound);
  const answers = queries.map((asked) => index.search(asked, K, settings).ids);
  const recalls = answers.map((ids, at) => recallOf(ids, truths[at]));
  sample = { settings, index, answers, recalls };
  showRecall(judge(recalls));
  showGraph(index.links);
  byId("width-value").textContent = settings.width;
  askOne();
}

function askOne() {
  const { ids, cameFrom } = sample.index.search(query, K, sample.settings);
  const truth = exactNeighbours(points, query);
  const recall = recallOf(ids, truth);
  showUnitTests([...sample.answers, ids], [...queries, query]);
  byId("query-recall").textContent = recall.toFixed(2);
  byId("story").textContent =
    `The search visited ${cameFrom.size} of ${points.length} points and returned ${ids.length}. ` +
    `It found ${Math.round(recall * K)} of the ${K} true neighbours.`;

  const scene = { ids, truth, cameFrom };
  const reach = 1.3 * Math.sqrt(squared(points[truth.at(-1)], query));
  const frame = { x: query[0] - reach, y: query[1] - reach, side: 2 * reach };
  draw(byId("map"), scene, { x: 0, y: 0, side: 1 }, Math.max(1, 0.8 * SIDE / byId("map").clientWidth));
  draw(byId("close-up"), scene, frame, 3.4);
  byId("map").append(
    shape("rect", "frame", { x: frame.x * SIDE, y: frame.y * SIDE, width: frame.side * SIDE, height: frame.side * SIDE }),
  );
}

// A line on the map does not show which way its link runs, so count them.
function showGraph(links) {
  const reached = new Set([0]);
  for (const id of reached) for (const other of links[id]) reached.add(other);
  const long = links
    .flatMap((others, id) => others.map((other) => [id, other]))
    .filter(([a, b]) => squared(points[a], points[b]) > LONG ** 2);
  const oneWay = long.filter(([a, b]) => !links[b].includes(a)).length;
  byId("graph").textContent =
    `${oneWay + (long.length - oneWay) / 2} lines are longer than a tenth of the map, and ${oneWay} of those run one way. ` +
    `From the entry point, links lead to ${reached.size} of the ${points.length} points.`;
}

function showStatus(element, state, words) {
  element.dataset.state = state;
  const text = `${MARKS[state]} ${words}`;
  if (element.textContent !== text) element.textContent = text; // or a screen reader repeats it
}

function showUnitTests(answers, asked) {
  let failing = 0;
  for (const [name, test] of Object.entries(UNIT_TESTS)) {
    const failures = answers.filter((ids, at) => !test(ids, points, asked[at])).length;
    showStatus(byId(`test-${name}`), failures ? "fail" : "pass", failures ? `fails ${failures}` : "pass");
    if (failures) failing++;
  }
  showStatus(byId("tests"), failing ? "fail" : "pass", failing ? `${failing} of 3 fail` : "All 3 pass");
}

function showRecall({ value, low, high, verdict }) {
  byId("mean-recall").textContent = value.toFixed(3);
  byId("interval").textContent = `${low.toFixed(3)}–${high.toFixed(3)}`;
  byId("gauge").style.setProperty("--value", value);
  byId("gauge").style.setProperty("--contract", CONTRACT);
  byId("gauge").dataset.state = verdict;
  const words = { pass: "holds", fail: "broken", unclear: "unclear" }[verdict];
  showStatus(byId("contract"), verdict, `${100 * CONTRACT}% contract ${words}`);
}

function shape(tag, kind, attributes) {
  const element = document.createElementNS(byId("map").namespaceURI, tag);
  for (const [name, value] of Object.entries({ class: kind, ...attributes })) element.setAttribute(name, value);
  return element;
}

function draw(svg, { ids, truth, cameFrom }, frame, size) {
  const place = (point) => [(point[0] - frame.x) * SIDE / frame.side, (point[1] - frame.y) * SIDE / frame.side];
  const lines = (kind, pairs) =>
    shape("path", kind, { d: pairs.map(([a, b]) => `M${place(points[a])}L${place(points[b])}`).join("") });
  const mark = (kind, point) =>
    shape("use", kind, { href: `#${kind}`, transform: `translate(${place(point)}) scale(${size})` });
  const marks = (kind, which) => which.map((id) => mark(kind, points[id]));
  svg.replaceChildren(
    lines("links", sample.index.links.flatMap((links, id) => links.map((other) => [id, other]))),
    lines("walk", [...cameFrom]),
    ...marks("point", [...points.keys()].filter((id) => !cameFrom.has(id))),
    ...marks("visited", [...cameFrom.keys()]),
    ...marks("start", [0]),
    ...marks("returned", ids),
    ...marks("found", truth.filter((id) => ids.includes(id))),
    ...marks("missed", truth.filter((id) => !ids.includes(id))),
    mark("query", query),
  );
}

function moveTo(point) {
  query = point.map((coordinate) => Math.min(1, Math.max(0, coordinate)));
  askOne();
}

function follow(event) {
  const box = byId("map").getBoundingClientRect();
  moveTo([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
}

// The map's children are replaced on every move, so they take no pointer events: see lab.css.
byId("map").addEventListener("click", follow);
byId("map").addEventListener("pointermove", (event) => {
  if (event.pointerType === "mouse" && event.buttons === 1) follow(event);
});
byId("map").addEventListener("keydown", (event) => {
  const step = STEPS[event.key];
  if (!step || event.altKey || event.metaKey || event.ctrlKey) return;
  event.preventDefault();
  moveTo(query.map((coordinate, axis) => coordinate + step[axis] * (event.shiftKey ? 0.1 : 0.01)));
});
byId("worst").addEventListener("click", () => moveTo(queries[sample.recalls.indexOf(Math.min(...sample.recalls))]));
byId("controls").addEventListener("input", measure);
addEventListener("pageshow", measure); // after the browser has restored the controls
measure();
