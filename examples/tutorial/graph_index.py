"""A small graph index with beam search, and two bugs that can be switched on. See docs/tutorial.md."""

import heapq
import math

LINKS = 6  # a new point links to this many neighbours
BUILD_WIDTH = 24


class GraphIndex:
    def __init__(self, points, width=14, *, inverted_heap=False, halved_bound=False):
        self.width = width
        self.inverted_heap = inverted_heap
        # A point needs room for the links that it makes, and as many again for those made to it.
        self.most_links = LINKS if halved_bound else 2 * LINKS
        self.points, self.links = [], []
        for point in points:
            self.insert(tuple(map(float, point)))

    def insert(self, point):
        new = len(self.points)
        found = sorted(self.beam_search(point, BUILD_WIDTH)) if new else []
        self.points.append(point)
        self.links.append([neighbour for _, neighbour in found[:LINKS]])
        for neighbour in self.links[new]:
            links = self.links[neighbour]
            links.append(new)
            if len(links) > self.most_links:
                links.remove(max(links, key=lambda other: math.dist(self.points[neighbour], self.points[other])))

    def search(self, query, k):
        # heapq pops the smallest key, so dropping the farthest point takes negated distances.
        sign = 1 if self.inverted_heap else -1
        best = []
        for distance, point in self.beam_search(tuple(query), max(k, self.width)):
            heapq.heappush(best, (sign * distance, point))
            if len(best) > k:
                heapq.heappop(best)
        return [point for _, point in sorted((abs(key), point) for key, point in best)]

    def beam_search(self, query, width):
        """Walk from point 0. Returns (distance, point) for the `width` nearest points seen, in no order."""
        start = math.dist(query, self.points[0])
        visited = {0}
        frontier = [(start, 0)]  # points to expand, nearest on top
        beam = [(-start, 0)]  # the best so far, farthest on top
        while frontier:
            distance, current = heapq.heappop(frontier)
            if distance > -beam[0][0]:
                break
            for neighbour in self.links[current]:
                if neighbour in visited:
                    continue
                visited.add(neighbour)
                distance = math.dist(query, self.points[neighbour])
                if len(beam) < width or distance < -beam[0][0]:
                    heapq.heappush(frontier, (distance, neighbour))
                    heapq.heappush(beam, (-distance, neighbour))
                    if len(beam) > width:
                        heapq.heappop(beam)
        return [(-key, point) for key, point in beam]
