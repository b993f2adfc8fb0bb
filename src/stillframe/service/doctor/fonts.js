/**
 * The scripts for which no font is installed. Such a character is drawn as the same box as one that no font has.
 * @param {Record<string, string>} samples One character of each script.
 */
function scriptsWithoutFonts(samples) {
  const canvas = new OffscreenCanvas(48, 48).getContext("2d");
  if (!canvas) throw new Error("there is no canvas");
  canvas.font = "32px sans-serif";
  const drawn = (/** @type {string} */ character) => {
    canvas.clearRect(0, 0, 48, 48);
    canvas.fillText(character, 4, 36);
    return canvas.getImageData(0, 0, 48, 48).data.join();
  };
  const missing = [drawn("\u{10fffd}"), drawn(" ")];
  return Object.keys(samples).filter((script) => missing.includes(drawn(samples[script])));
}
