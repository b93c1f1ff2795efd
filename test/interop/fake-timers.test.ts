// The manual's test of retries under fake timers.

afterEach(() => {
  jest.useRealTimers();
  jest.restoreAllMocks();
});

require('./recipes/jest-retries');
