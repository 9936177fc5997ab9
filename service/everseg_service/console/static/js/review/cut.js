// Fit a confidence threshold to yes and no answers, as `learn` does.

const FEWEST_ANSWERS = 6;

/** Each answer is `{confidence, yes}`. Returns null if there are too few. */
export function cutFor(answers) {
  if (answers.length < FEWEST_ANSWERS) return null;
  const logit = (share) => Math.log(share / (1 - share));
  const loss = (shift) => answers.reduce((sum, { confidence, yes }) => {
    const odds = logit(Math.min(Math.max(confidence, 1e-6), 1 - 1e-6)) + shift;
    return sum + Math.log1p(Math.exp(yes ? -odds : odds));
  }, shift ** 2 / 2);
  const best = Array.from({ length: 201 }, (_, step) => step / 20 - 5).reduce((one, other) => (loss(other) < loss(one) ? other : one));
  return Math.round(1000 / (1 + Math.exp(best))) / 1000;
}
