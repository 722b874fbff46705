// Maps as pictures, for the explorer and for `air look`. A map is { levels, rows, columns }, a byte a cell.
function bytes(base64) {
  const text = atob(base64), content = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) content[at] = text.charCodeAt(at);
  return content;
}

const mapAt = (levels, start, rows, columns) => ({ levels: levels.subarray(start, start + rows * columns), rows, columns });

// As the scores have it: bilinear, with half-pixel centres and clamped edges. x and y are in 0–1.
function levelAt({ levels, rows, columns }, x, y) {
  const across = Math.min(Math.max(x * columns - 0.5, 0), columns - 1), left = Math.floor(across), right = Math.ceil(across);
  const down = Math.min(Math.max(y * rows - 0.5, 0), rows - 1), top = Math.floor(down);
  const upper = top * columns, lower = Math.ceil(down) * columns, share = across - left;
  const above = levels[upper + left] * (1 - share) + levels[upper + right] * share;
  const below = levels[lower + left] * (1 - share) + levels[lower + right] * share;
  return above + (below - above) * (down - top);
}

function paintHeat(canvas, map, palette, width, height) {
  const picture = new ImageData(width, height), pixels = picture.data.fill(255);
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at += 4) {
      const colour = 3 * Math.round(levelAt(map, (x + 0.5) / width, (y + 0.5) / height));
      for (let channel = 0; channel < 3; channel++) pixels[at + channel] = palette[colour + channel];
    }
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}
