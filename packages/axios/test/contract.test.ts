import { contract } from '../../core/test/outbound/contract';
import { ADAPTERS, underContract } from './client';

describe.each(ADAPTERS)("axios's %s adapter", (adapter) => contract(underContract(adapter)));
