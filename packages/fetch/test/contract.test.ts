import { contract } from '../../core/test/outbound/contract';
import { INPUTS, underContract } from './client';

describe.each(INPUTS)('fetch of %s', (input) => contract(underContract(input)));
