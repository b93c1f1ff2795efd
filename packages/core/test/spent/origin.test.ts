import { originOfUrl } from '../../src/spent/origin';

it.each([
  'http://shop',
  'http://shop/tea?a=/',
  'http://shop?a=/',
  'http://shop:8080/tea',
  'http://shop:80/tea',
  'http://shop.example/tea',
  'http://shop@example/tea',
  'HTTP://SHOP/tea',
  'https://shop/tea',
  'data:,tea',
  'null/tea',
  '/tea',
  '',
])('gives the origin of %j, whichever URL came before it', (url) => {
  for (const before of ['http://shop/', 'http://shop:8080/', 'data:,', 'nonsense']) {
    originOfUrl(before);
    expect(originOfUrl(url)).toBe(URL.parse(url)?.origin);
  }
});
