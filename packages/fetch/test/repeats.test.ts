import { repeatsContract } from '../../core/test/outbound/repeats-contract';
import { INPUTS, underContract } from './client';

describe.each(INPUTS)('fetch of %s', (input) => repeatsContract(underContract(input)));
