import http from 'node:http';
import axios, { type CreateAxiosDefaults } from 'axios';
import type { Client } from '../../core/test/outbound/contract';
import { brisk } from '../../core/test/outbound/peers';
import { type CallOptions, deadlineInterceptor } from '../src';

/** Older versions have only the http adapter. */
export const hasFetchAdapter = Number(axios.VERSION.split('.')[1]) >= 7;

export const ADAPTERS = hasFetchAdapter ? ['http', 'fetch'] : ['http'];

export function clientWith(options: CallOptions = {}, config: CreateAxiosDefaults = {}) {
  const client = axios.create({ proxy: false, ...config });
  client.interceptors.request.use(deadlineInterceptor({ ...brisk(), ...options }));
  return client;
}

export const underContract = (adapter: string): Client => ({
  seesRedirects: true,
  isCancel: axios.isCancel,
  create(options) {
    const httpAgent = new http.Agent({ keepAlive: true });
    const client = clientWith(options, { adapter, httpAgent });
    return async (url, { body, stream, ...rest } = {}) => {
      const responseType = stream ? 'stream' : 'text';
      const { status, data } = await client
        .request({
          url,
          data: body,
          responseType,
          ...rest,
        })
        .catch((error) => (error.response?.data ? error.response : Promise.reject(error)));
      return stream ? { status, stream: data } : { status, text: data };
    };
  },
});
