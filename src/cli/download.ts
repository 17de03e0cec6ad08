// What a download shows on standard error: a bar on a terminal, and a line now and then in a log.
import { SingleBar } from "cli-progress";
import type { DownloadProgress } from "../pretrained/hub/cache.js";

const MILLISECONDS_BETWEEN_LOG_LINES = 5000;

const megabytes = (bytes: number): string => (bytes / 1e6).toFixed(1);

export async function showingDownloads<T>(
  load: (onProgress: (progress: DownloadProgress) => void) => Promise<T>,
): Promise<T> {
  const format = "Downloading [{bar}] {percentage}% | {status}";
  const bar = new SingleBar({ format, barsize: 16, clearOnComplete: true, stopOnComplete: true, linewrap: true });
  let last = { at: -Infinity, total: 0 };
  try {
    return await load(({ file, done, total }) => {
      const status = `${megabytes(done)} of ${megabytes(total)} MB | ${file}`;
      if (process.stderr.isTTY) {
        if (!bar.isActive) bar.start(total, done, { status });
        bar.setTotal(total);
        bar.update(done, { status });
      } else if (total !== last.total || performance.now() >= last.at + MILLISECONDS_BETWEEN_LOG_LINES) {
        console.error(`Downloading: ${status}`);
        last = { at: performance.now(), total };
      }
    });
  } finally {
    if (bar.isActive) bar.stop();
  }
}
