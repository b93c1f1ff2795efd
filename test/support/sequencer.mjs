// With no timings from an earlier run, Jest takes a small file to be quick and starts it last. These
// are small and slow, and the other workers would sit idle while they finish.

import Sequencer from '@jest/test-sequencer';

const SLOW = /\b(contract|demo|process|services|soak|stopping|unprotected)\.test\.ts$/;

export default class SlowFirst extends Sequencer {
  sort(tests) {
    return super.sort(tests).sort((a, b) => SLOW.test(b.path) - SLOW.test(a.path));
  }
}
