// Draws one shape from payload.js with WebGL 2: orthographic, and lit on both sides.

const VERTEX_SHADER = `#version 300 es
in vec3 position, normal, color;
uniform mat3 rotation;
uniform vec2 scale, offset, brightnessRange;
uniform vec3 lightDirection;
uniform float depthWeight, depthBias, pointSize;
uniform bool isSparse;
out vec3 litColor;

void main() {
  vec3 point = rotation * position, direction = rotation * normal;
  float cosine = dot(direction, lightDirection) * sign(direction.z) / max(length(direction), 1e-6);
  float brightness = mix(brightnessRange.x, brightnessRange.y, clamp(cosine, 0.0, 1.0));
  litColor = color * mix(brightness, brightnessRange.y * clamp(0.6 + 0.6 * point.z, 0.0, 1.0), depthWeight);
  if (isSparse) { // As in compute_sphere_colors. The normal holds the tone.
    float level = 0.45 * clamp(0.55 + 0.65 * point.z, 0.0, 1.0) + 0.55 * normal.x;
    litColor = mix(min(0.25 + 1.35 * level, 1.0) * color, vec3(1.0), max(1.5 * (level - 0.55), 0.0));
  }
  gl_Position = vec4((point.xy + offset) * scale, (depthBias - point.z) / 2.0, 1.0);
  gl_PointSize = pointSize;
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 litColor;
uniform float pointSize;
out vec4 fragmentColor;

void main() {
  float shading = 1.0;
  if (pointSize > 2.0) {
    vec2 radial = 2.0 * gl_PointCoord - 1.0;
    if (length(radial) > 1.0) discard;
    shading = 1.0 + smoothstep(4.0, 12.0, pointSize) * (0.05 - 0.25 * length(radial + 0.3));
  }
  fragmentColor = vec4(litColor * shading, 1.0);
}`;

const MESH_DEPTH_WEIGHT = 0.15;
const WIRE_DEPTH_BIAS_PIXELS = 3;

// Returns {setShape, drawShape}. Its resources are invalid after a context loss.
export function createRenderer(gl, settings) {
  const program = linkProgram(gl);
  const getUniform = (name) => gl.getUniformLocation(program, name);
  const buffers = { position: gl.createBuffer(), normal: gl.createBuffer(), color: gl.createBuffer() };
  let shape = null;

  gl.useProgram(program);
  gl.enable(gl.DEPTH_TEST);
  gl.clearColor(1, 1, 1, 1);
  gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
  gl.uniform3fv(getUniform("lightDirection"), settings.lightDirection);
  gl.uniform2fv(getUniform("brightnessRange"), settings.brightnessRange);

  function setAttribute(name, values, type) {
    const location = gl.getAttribLocation(program, name);
    gl.bindBuffer(gl.ARRAY_BUFFER, buffers[name]);
    gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
    gl.vertexAttribPointer(location, 3, type, true, 0, 0);
    gl.enableVertexAttribArray(location);
  }

  function setShape(newShape) {
    shape = newShape;
    const baseColor = shape.isSparse ? settings.pointColor : settings.surfaceColor;
    gl.uniform1i(getUniform("isSparse"), shape.isSparse ? 1 : 0);
    const colors = shape.colors ?? new Uint8Array(shape.positions.length).map((_, index) => baseColor[index % 3]);
    setAttribute("position", shape.positions, gl.FLOAT);
    setAttribute("normal", shape.normals, gl.BYTE);
    setAttribute("color", colors, gl.UNSIGNED_BYTE);
    if (shape.wireIndices) gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, shape.wireIndices, gl.STATIC_DRAW);
  }

  function drawShape({ azimuth, elevation, zoom, offset }) {
    const { drawingBufferWidth: width, drawingBufferHeight: height } = gl;
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (!shape) return;
    const pixelsPerUnit = (zoom * Math.min(width, height)) / 2;
    const vertexCount = shape.positions.length / 3;
    gl.uniformMatrix3fv(getUniform("rotation"), true, computeRotation(azimuth, elevation));
    gl.uniform2f(getUniform("scale"), (2 * pixelsPerUnit) / width, (2 * pixelsPerUnit) / height);
    gl.uniform2fv(getUniform("offset"), offset);
    gl.uniform1f(getUniform("depthBias"), 0);
    gl.uniform1f(getUniform("depthWeight"), shape.pointRadius ? settings.depthWeight : MESH_DEPTH_WEIGHT);
    gl.uniform1f(getUniform("pointSize"), shape.pointRadius && Math.max(2 * shape.pointRadius * pixelsPerUnit, 1.5));
    gl.drawArrays(shape.pointRadius ? gl.POINTS : gl.TRIANGLES, 0, vertexCount);
    if (shape.wireIndices?.length) {
      // Lines keep wires visible. The bias hides the lines that lie on a surface.
      gl.uniform1f(getUniform("depthBias"), WIRE_DEPTH_BIAS_PIXELS / pixelsPerUnit);
      gl.drawElements(gl.LINES, shape.wireIndices.length, gl.UNSIGNED_INT, 0);
    }
  }

  return { setShape, drawShape };
}

function linkProgram(gl) {
  const program = gl.createProgram();
  for (const [type, source] of [
    [gl.VERTEX_SHADER, VERTEX_SHADER],
    [gl.FRAGMENT_SHADER, FRAGMENT_SHADER],
  ]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) {
    throw new Error(`The shaders failed to link: ${gl.getProgramInfoLog(program)}`);
  }
  return program;
}

// Returns the rows right, up and toward the camera, as `compute_view_rotation` does.
function computeRotation(azimuthDegrees, elevationDegrees) {
  const angles = [azimuthDegrees, elevationDegrees].map((degrees) => (degrees * Math.PI) / 180);
  const [sinAzimuth, sinElevation] = angles.map(Math.sin);
  const [cosAzimuth, cosElevation] = angles.map(Math.cos);
  return [
    [cosAzimuth, sinAzimuth, 0],
    [-sinAzimuth * sinElevation, cosAzimuth * sinElevation, cosElevation],
    [sinAzimuth * cosElevation, -cosAzimuth * cosElevation, sinElevation],
  ].flat();
}
