import type { ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { lifecycleOf } from 'timebound/http';

export class DeadlineFilter extends BaseExceptionFilter {
  override catch(error: unknown, host: ArgumentsHost): void {
    const request = host.switchToHttp().getRequest();
    // Fastify wraps Node's request, and Express does not.
    const lifecycle = lifecycleOf(request.raw ?? request);
    lifecycle?.onError(error);
    if (!lifecycle?.explains(error)) super.catch(error, host);
  }
}
