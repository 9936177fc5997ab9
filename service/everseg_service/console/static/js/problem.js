// Failures, in words for the user.

export class Problem extends Error {
  /** `holds()` says whether the cause is still there, where the store can tell. */
  constructor(message, code, holds) {
    super(message);
    Object.assign(this, { code, holds });
  }
}

/** Throws unless `isMet()`. The notice closes once the condition is met. */
export function insist(isMet, message) {
  if (!isMet()) throw new Problem(message, "incomplete", () => !isMet());
}

export const plainWords = (error) =>
  error instanceof Problem ? error.message : `Something went wrong in the browser: ${error.message}`;

const PASSING = ["unreachable", "unavailable", "overloaded", "deadline", "stopping", "device_failed", "upload_stalled", "storage_unavailable", "disk_full", "unauthorized"];

/** Whether the same request may work later. */
export const isPassing = ({ code }) => PASSING.includes(code);

/** A browser reads a file only when it needs the bytes, which may be long after it was chosen. */
export async function checkReadable(file) {
  const reader = file.stream().getReader(); // Not a slice: a file that has gone seems empty, and an empty slice reads well.
  await reader.read().then(() => reader.cancel()).catch(() => {
    throw new Problem("The file was moved, renamed or changed after you chose it. Choose it again.", "unreadable_file");
  });
}
