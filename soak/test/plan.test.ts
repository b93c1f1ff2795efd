import { planFor } from '../plan';

const plans = (seed: number) => Array.from({ length: 100 }, (_, id) => planFor(seed, id));

describe('planFor', () => {
  it('repeats its plans for a seed, and makes others for another', () => {
    expect(plans(1)).toEqual(plans(1));
    expect(plans(1)).not.toEqual(plans(2));
  });
});
