// The server's messages, which are written for programs and the command line, in the console's words.

const CONTROLS = {
  "--add --replace": "“Keep the photos” and “Replace”",
  "--channels": "“Channels”",
  "--class": "“Unnamed masks show”",
  "--format": "“Format”",
  "--layer": "“Layer”",
  "--masks-from-boxes": "“Turn boxes into masks”",
  "--skip-bad": "“Skip faulty files”",
  "--split": "“Split”",
  "--replace": "“Replace”",
  "--add": "“Keep the photos”",
};

const REWORDED = [
  [/^class file: |, or replace=true/g, ""],
  [/`channels` \(--channels\)/g, "--channels"],
  [/`learn --class NAME --good DIR`/g, "“Good parts”, given the photos themselves,"],
  [new RegExp(Object.keys(CONTROLS).join("|"), "g"), (flag) => CONTROLS[flag]],
  // What follows these is a library's own message.
  [/(the (?:image|zip) is damaged|not a class file, or truncated or corrupt): .*/g, "$1"],
  // Digests.
  [/^.* has no example '[0-9a-f]{64}'$/, "this photo has been deleted from the server"],
  [/ \('[0-9a-f]{12}'\)/g, ""],
  [/\b(?:blobs|examples|previews)\/\S*[0-9a-f]{64}/g, "a file in the registry"],
];

/** Capitalise a message, unless it starts with a file name. */
export const sentence = (text) =>
  REWORDED.reduce((words, rule) => words.replace(...rule), text).replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

/** A job knows every upload as "dataset.zip". */
export const aboutZip = (text, name) => text.replace(/(?<![\w/.-])dataset\.zip\b/g, () => name);
