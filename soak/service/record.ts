// This process's part in the run, and what it has seen.

import { type Check, fault, noFindings, saw } from '../findings';
import type { Setup } from '../protocol';

export const setup = JSON.parse(process.argv[2] as string) as Setup;
export const findings = noFindings();

export function note(what: string): void {
  saw(findings, what);
}

export function accuse(check: Check, example: string): void {
  fault(findings, check, example);
}
