// Decodes the output of `encode_viewer_data` in viewing/viewer_data.py into vertex arrays.

const POINT_COLORS = 1;
const FACE_COLORS = 2;

class ByteReader {
  #bytes;
  #offset = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  get isAtEnd() {
    return this.#offset === this.#bytes.length;
  }

  // Returns a copy, because a typed array must be aligned to its element size.
  readArray(ArrayType, count) {
    const end = this.#offset + count * ArrayType.BYTES_PER_ELEMENT;
    if (end > this.#bytes.length) {
      throw new RangeError(`The shape data has ${this.#bytes.length} bytes; expected at least ${end}.`);
    }
    const array = new ArrayType(this.#bytes.slice(this.#offset, end).buffer);
    this.#offset = end;
    return array;
  }

  readSection() {
    return new ByteReader(this.readArray(Uint8Array, this.readArray(Uint32Array, 1)[0]));
  }
}

// Returns the shape, then the model's points if they differ. `payload` is Base64 or binary.
export function decodeShapes(payload) {
  const reader = new ByteReader(typeof payload === "string" ? decodeBase64(payload) : new Uint8Array(payload));
  const shapes = [];
  do shapes.push(decodeShape(reader.readSection()));
  while (!reader.isAtEnd);
  return shapes;
}

function decodeBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

// Returns three values per vertex in each array, with positions in the unit sphere.
function decodeShape(section) {
  const [centerX, centerY, centerZ, radius, pointRadius] = section.readArray(Float32Array, 5);
  const isSparse = Boolean(section.readArray(Uint32Array, 1)[0]);
  const geometry = section.readSection();
  geometry.readArray(Float64Array, 1); // The scale is unused.
  const [pointCount, triangleCount, colorKind] = geometry.readArray(Uint32Array, 3);
  const [originX, originY, originZ, step] = geometry.readArray(Float32Array, 4);
  const triangles = geometry.readArray(pointCount <= 2 ** 16 ? Uint16Array : Uint32Array, 3 * triangleCount);
  const origin = [originX - centerX, originY - centerY, originZ - centerZ];
  const points = new Float32Array(geometry.readArray(Uint16Array, 3 * pointCount)).map(
    (cell, index) => (origin[index % 3] + step * cell) / radius,
  );
  const colorCount = { [POINT_COLORS]: pointCount, [FACE_COLORS]: triangleCount }[colorKind];
  const colors = colorCount ? geometry.readArray(Uint8Array, 3 * colorCount) : null;
  if (!triangleCount) {
    const normals = section.readArray(Int8Array, 3 * pointCount);
    return { positions: points, normals, colors, pointRadius: pointRadius / radius, isSparse };
  }
  // Flat shading requires separate vertices for each triangle.
  const positions = gatherRows(points, triangles);
  const colorIndices =
    colorKind === FACE_COLORS ? new Uint32Array(triangles.length).map((_, index) => index / 3) : triangles;
  return { positions, colors: colors && gatherRows(colors, colorIndices), pointRadius: 0, ...analyzeTriangles(positions) };
}

function gatherRows(values, indices) {
  const result = new values.constructor(3 * indices.length);
  for (let index = 0; index < result.length; index++) {
    result[index] = values[3 * indices[Math.floor(index / 3)] + (index % 3)];
  }
  return result;
}

// Returns each vertex's normal, and the edges of the triangles that can be thinner than a pixel.
function analyzeTriangles(positions) {
  const MAX_WIRE_WIDTH = 0.004;
  const normals = new Int8Array(positions.length);
  const wireIndices = [];
  for (let start = 0; start < positions.length; start += 9) {
    const [x, y, z, x1, y1, z1, x2, y2, z2] = positions.subarray(start, start + 9);
    const [ax, ay, az, bx, by, bz] = [x1 - x, y1 - y, z1 - z, x2 - x, y2 - y, z2 - z];
    const normal = [ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx];
    const doubleArea = Math.hypot(...normal);
    for (let index = 0; index < 9; index++) {
      normals[start + index] = Math.round((127 * normal[index % 3]) / doubleArea);
    }
    if (doubleArea <= MAX_WIRE_WIDTH * Math.max(Math.hypot(ax, ay, az), Math.hypot(bx, by, bz))) {
      const vertex = start / 3;
      wireIndices.push(vertex, vertex + 1, vertex, vertex + 2);
    }
  }
  return { normals, wireIndices: new Uint32Array(wireIndices) };
}
