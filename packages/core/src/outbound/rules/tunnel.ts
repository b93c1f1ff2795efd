// Reads the errors with which HTTP clients report that a proxy did not open a tunnel. Pure.

/** undici reports the status only in the message. Its code is that of any aborted request. */
const UNDICI_MESSAGE = /^Proxy response \((\d{3})\) !== 200 when HTTP Tunneling/;

/** The status with which a proxy rejected CONNECT, if that is what `error` reports. */
export function getTunnelStatus({ code, statusCode, message }: Record<string, unknown>): unknown {
  if (code === 'ERR_PROXY_TUNNEL') return statusCode;
  const match = code === 'UND_ERR_ABORTED' ? UNDICI_MESSAGE.exec(String(message)) : null;
  return match ? Number(match[1]) : undefined;
}

/** Whether `error` reports that a proxy closed the connection or timed out before it responded. */
export function isTunnelInterrupted(error: Record<string, unknown>): boolean {
  const { code, proxyTunnelTimeout, message } = error;
  if (code !== 'ERR_PROXY_TUNNEL') return code === 'UND_ERR_PRX_CONN';
  return proxyTunnelTimeout !== undefined || String(message).endsWith('ended unexpectedly');
}
