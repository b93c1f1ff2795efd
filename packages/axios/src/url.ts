import type { InternalAxiosRequestConfig } from 'axios';
import { originOfUrl, UNKNOWN_ORIGIN } from '../../core/src/outbound';

const ABSOLUTE = /^([a-z][a-z\d+.-]*:)?\/\//i;

/** Where a call goes, without its `params`. `axios.getUri` would merge the whole config again. */
export function urlOf(config: InternalAxiosRequestConfig): URL | undefined {
  const { baseURL = '', url = '', socketPath } = config;
  const path = String(url).replace(/^\/+/, '');
  const text = usesBase(config) ? `${String(baseURL).replace(/\/$/, '')}/${path}` : url;
  return URL.parse(text, socketPath ? 'http://localhost' : undefined) ?? undefined;
}

export function originOfCall(config: InternalAxiosRequestConfig): string {
  const { baseURL, url, socketPath } = config;
  if (socketPath) return `unix:${socketPath}`;
  return originOfUrl(String(usesBase(config) ? baseURL : url)) ?? UNKNOWN_ORIGIN;
}

function usesBase({ baseURL, url = '', allowAbsoluteUrls }: InternalAxiosRequestConfig): boolean {
  return Boolean(baseURL) && (allowAbsoluteUrls === false || !ABSOLUTE.test(url));
}
