// The ways of guarding a service against overload.

import type { InboundPeer } from './inbound';

/** The size of cockatiel's bulkhead, which has to be chosen for the work. */
export interface Size {
  readonly slots: number;
  readonly queue: number;
}

/** How far each bulkhead is from the right size. */
const SCALES = { bulkhead: 1, 'bulkhead / 4': 1 / 4, 'bulkhead x 4': 4 };

export const CONTENDERS = [
  'timebound',
  'bare',
  'connect-timeout',
  'overload-protection',
  'bulkhead',
  'bulkhead / 4',
  'bulkhead x 4',
] as const;

export type Contender = (typeof CONTENDERS)[number];

function isBulkhead(contender: Contender): contender is keyof typeof SCALES {
  return contender in SCALES;
}

export function guardOf(
  contender: Contender,
  right: Size | undefined,
): { peer: InboundPeer; bulkhead?: Size } {
  if (!isBulkhead(contender)) return { peer: contender };
  if (!right) throw new Error(`${contender} needs a size`);
  const scale = SCALES[contender];
  return { peer: 'bare', bulkhead: { slots: right.slots * scale, queue: right.queue * scale } };
}
