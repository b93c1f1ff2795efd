import type { Client } from '../../core/test/outbound/contract';
import { deadlineFetch } from '../src';

export const INPUTS = ['a URL', 'a Request'];

export const underContract = (input: string): Client => ({
  seesRedirects: false,
  wrapsInputs: input === 'a Request',
  isCancel: (error: any) => error.name === 'AbortError',
  create(options) {
    const fetch = deadlineFetch(options);
    return async (url, { deadline, stream, ...rest } = {}) => {
      const init: any = { ...rest, duplex: 'half' };
      // No Request can be made of a URL with credentials.
      const asRequest = input === 'a Request' && !url.includes('@');
      const response = await (asRequest
        ? fetch(new Request(url, init), { deadline })
        : fetch(url, { ...init, deadline }));
      const { status, body } = response;
      return stream ? { status, stream: body } : { status, text: await response.text() };
    };
  },
});
