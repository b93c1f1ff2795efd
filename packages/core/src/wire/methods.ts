/** Whether a request with this method, in upper case, is a write. */
export function isWriteMethod(method: string | undefined): boolean {
  return method !== 'GET' && method !== 'HEAD' && method !== 'OPTIONS';
}
