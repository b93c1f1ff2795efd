import { repeatsContract } from '../../core/test/outbound/repeats-contract';
import { ADAPTERS, underContract } from './client';

describe.each(ADAPTERS)("axios's %s adapter", (adapter) => repeatsContract(underContract(adapter)));
