// The subject: a graph index with beam search. examples/tutorial/graph_index.py is the same one in Python.
const LINKS = 6; // a new point links to this many neighbours
const BUILD_WIDTH = 24;

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const nearestFirst = (a, b) => a.distance - b.distance;
const farthestFirst = (a, b) => b.distance - a.distance;

class Heap {
  constructor(order, items = []) {
    this.order = order;
    this.items = items;
  }

  get top() { return this.items[0]; }
  get size() { return this.items.length; }

  push(item) {
    const { items, order } = this;
    let at = items.length;
    for (; at > 0 && order(item, items[(at - 1) >> 1]) < 0; at = (at - 1) >> 1) items[at] = items[(at - 1) >> 1];
    items[at] = item;
  }

  pop() {
    const { items, order, top } = this;
    const last = items.pop();
    let at = 0;
    for (let child = 1; child < items.length; at = child, child = 2 * at + 1) {
      if (child + 1 < items.length && order(items[child + 1], items[child]) < 0) child++;
      if (order(last, items[child]) <= 0) break;
      items[at] = items[child];
    }
    if (items.length) items[at] = last;
    return top;
  }
}

class GraphIndex {
  constructor(points, { halvedBound }) {
    // A point needs room for the links that it makes, and as many again for those made to it.
    this.mostLinks = halvedBound ? LINKS : 2 * LINKS;
    this.points = [];
    this.links = [];
    for (const point of points) this.insert(point);
  }

  insert(point) {
    const id = this.points.length;
    const found = id ? this.beamSearch(point, BUILD_WIDTH).beam.sort(nearestFirst) : [];
    this.points.push(point);
    this.links.push(found.slice(0, LINKS).map((near) => near.id));
    for (const neighbour of this.links[id]) {
      const links = this.links[neighbour];
      links.push(id);
      if (links.length > this.mostLinks) {
        const lengths = links.map((other) => distance(this.points[neighbour], this.points[other]));
        links.splice(lengths.indexOf(Math.max(...lengths)), 1);
      }
    }
  }

  search(query, k, { width, invertedHeap }) {
    const { beam, cameFrom } = this.beamSearch(query, Math.max(k, width));
    const best = new Heap(invertedHeap ? nearestFirst : farthestFirst); // its top is the point to drop
    for (const candidate of beam) {
      best.push(candidate);
      if (best.size > k) best.pop();
    }
    return { ids: best.items.sort(nearestFirst).map((near) => near.id), cameFrom };
  }

  // Walk from point 0, keeping the `width` nearest points seen. `cameFrom` has every point that was visited.
  beamSearch(query, width) {
    const start = { id: 0, distance: distance(query, this.points[0]) };
    const cameFrom = new Map([[0, 0]]);
    const frontier = new Heap(nearestFirst, [start]);
    const beam = new Heap(farthestFirst, [start]);
    while (frontier.size) {
      const current = frontier.pop();
      if (current.distance > beam.top.distance) break;
      for (const id of this.links[current.id]) {
        if (cameFrom.has(id)) continue;
        cameFrom.set(id, current.id);
        const candidate = { id, distance: distance(query, this.points[id]) };
        if (beam.size < width || candidate.distance < beam.top.distance) {
          frontier.push(candidate);
          beam.push(candidate);
          if (beam.size > width) beam.pop();
        }
      }
    }
    return { beam: beam.items, cameFrom };
  }
}
