// The reference and the tests. They share no code with the index.
const K = 10;
const CONTRACT = 0.9;

const squared = (a, b) => (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

function exactNeighbours(points, query) {
  const lengths = points.map((point) => squared(point, query));
  return [...points.keys()].sort((a, b) => lengths[a] - lengths[b]).slice(0, K);
}

const recallOf = (ids, truth) => truth.filter((id) => ids.includes(id)).length / K;

const UNIT_TESTS = {
  count: (ids) => ids.length === K,
  sorted: (ids, points, query) =>
    ids.every((id, at) => at === 0 || squared(points[ids[at - 1]], query) <= squared(points[id], query)),
  distinct: (ids) => new Set(ids).size === ids.length,
};

// The 95% betting interval of asktwice/scoring/interval.py, which derives it.
const STAKES = [0.005, 0.012, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 0.92, 0.999];
const ALPHA_A_SIDE = 0.025;

function lowerBound(values) {
  const wealth = (stake, candidate) =>
    Math.exp(values.reduce((sum, value) => sum + Math.log1p(stake * (value / candidate - 1)), 0));
  let rejected = 0;
  let kept = mean(values);
  for (let step = 0; step < 24 && kept > 0; step++) {
    const candidate = (rejected + kept) / 2;
    if (mean(STAKES.map((stake) => wealth(stake, candidate))) >= 1 / ALPHA_A_SIDE) rejected = candidate;
    else kept = candidate;
  }
  return rejected;
}

function judge(recalls) {
  const low = lowerBound(recalls);
  const high = 1 - lowerBound(recalls.map((recall) => 1 - recall));
  const verdict = low >= CONTRACT ? "pass" : high < CONTRACT ? "fail" : "unclear";
  return { value: mean(recalls), low, high, verdict };
}
