import { readReply } from '../caller/reply';

const SIZED = 'HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 4\r\n\r\nlate';
const CHUNKED = 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n';

describe('readReply', () => {
  it('waits for the whole head', () => {
    expect(readReply('HTTP/1.1 200 OK\r\n')).toBeUndefined();
  });

  it.each([
    ['a sized reply', SIZED, true, ''],
    ['a sized reply cut short', SIZED.slice(0, -1), false, ''],
    ['a second reply', SIZED + SIZED, true, SIZED],
    ['a chunked reply', `${CHUNKED}0\r\n\r\n`, true, ''],
    ['a chunked reply cut short', CHUNKED, false, ''],
    ['a chunk after the last', `${CHUNKED}0\r\n\r\n1\r\nx\r\n`, true, '1\r\nx\r\n'],
    ['a second reply among the chunks', CHUNKED + SIZED, false, SIZED],
    ['bytes before the status line', `late${SIZED}`, false, `late${SIZED}`],
  ])('reads %s', (_name, bytes, complete, surplus) => {
    expect(readReply(bytes)).toMatchObject({ complete, surplus });
  });
});
