// A zip with no compression, which photos do not need.

import { crc32 } from "../crc32.js";

const VERSION = 20;
const FIRST_OF_1980 = 33;

/** `files` maps ASCII names to blobs. */
export async function zip(files) {
  const [entries, directory] = [[], []];
  let offset = 0;
  for (const [name, blob] of files) {
    const crc = crc32(new Uint8Array(await blob.arrayBuffer()));
    // The version needed, flags, method, time, date, checksum, both sizes, and two lengths.
    const common = [u16(VERSION, 0, 0, 0, FIRST_OF_1980), u32(crc, blob.size, blob.size), u16(name.length, 0)];
    const entry = new Blob([u32(0x04034b50), ...common, name, blob]);
    entries.push(entry);
    directory.push(u32(0x02014b50), u16(VERSION), ...common, u16(0, 0, 0), u32(0, offset), name);
    offset += entry.size;
  }
  const listing = new Blob(directory);
  const end = [u32(0x06054b50), u16(0, 0, entries.length, entries.length), u32(listing.size, offset), u16(0)];
  return new Blob([...entries, listing, ...end], { type: "application/zip" });
}

// Typed arrays are little-endian wherever browsers run, as a zip is.
const u16 = (...values) => Uint16Array.from(values);
const u32 = (...values) => Uint32Array.from(values);
