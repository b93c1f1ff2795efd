// All output. `styleText` leaves colour out when the output is not a terminal, or under NO_COLOR.

import { styleText } from 'node:util';

const { stdout } = process;
const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const CLEAR_LINE = '\r\x1b[K';

/** Prints a paragraph. */
export function print(lines: string[]): void {
  stdout.write(`${lines.map((line) => `  ${line}`.trimEnd()).join('\n')}\n\n`);
}

export function heading(title: string, ...story: string[]): void {
  stdout.write(`${styleText('bold', title)} ${styleText('dim', '─'.repeat(79 - title.length))}\n`);
  if (story.length > 0) print(story);
}

/** Shows what is going on during `work`: a spinner on a terminal, otherwise a line on stderr. */
export async function during<Result>(doing: string, work: () => Promise<Result>): Promise<Result> {
  if (!stdout.isTTY || process.env.TERM === 'dumb') {
    process.stderr.write(`  … ${doing}\n`);
    return work();
  }
  let frame = 0;
  const draw = (): void => {
    stdout.write(`${CLEAR_LINE}  ${SPINNER[frame++ % SPINNER.length]} ${doing}`);
  };
  draw();
  const timer = setInterval(draw, 100);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    stdout.write(CLEAR_LINE);
  }
}
