import { currentDeadline } from 'timebound';
import { writeNumber } from '../plan';
import { callNext, callStore } from './calls';
import { note, setup } from './record';
import type { Visit } from './visit';

/** This service's part in a write of several steps, with no care for being stopped between them. */
export async function transfer(visit: Visit): Promise<void> {
  const { plan, step } = visit;
  const write = (which: 'first' | 'last'): string =>
    `id=${plan.id}&write=${writeNumber(setup.hop, which)}`;

  if (step.firstWriteBy) await callStore(step.firstWriteBy, step.storeMs, write('first'));
  await callNext(visit);
  if (currentDeadline()?.expired) note('write after the deadline');
  if (visit.req.socket.destroyed) note('write after a hang-up');
  await callStore(step.client, 0, write('last'));
}
