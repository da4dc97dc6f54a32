-- An export of eight processes that launch 125,000 kernels each, with the columns of Nsight Systems 2026.1.
-- Every tenth kernel is NCCL's, on a stream of its own.
PRAGMA journal_mode = OFF;
CREATE TABLE StringIds (id INTEGER NOT NULL PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT 1760000000000000000 AS utcEpochNs;
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'ncclDevKernel_AllReduce_Sum_bf16_RING_LL');
INSERT INTO StringIds SELECT value, printf('void at::native::kernel_%d<%.200c>(int)', value, 'x')
  FROM generate_series(3, 302);

CREATE TEMP TABLE launches AS SELECT
  2000000000 + 20000 * (value / 8) + value % 8 AS time, value % 8 AS device, 1 + value / 8 AS correlation,
  (1 << 48) + ((4000 + value % 8) << 24) AS process, iif(value / 8 % 10 = 9, 2, 3 + value / 8 % 300) AS name
  FROM generate_series(0, 999999);

CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT
  time AS start, time + 4000 AS end, 0 AS eventClass, process + 4000 + device AS globalTid,
  correlation AS correlationId, 1 AS nameId, 0 AS returnValue, NULL AS callchainId
  FROM launches;

CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT
  time + 9000 AS start, time + 27000 AS end, device AS deviceId, 1 AS contextId, NULL AS greenContextId,
  iif(name = 2, 20, 7) AS streamId, correlation AS correlationId, process AS globalPid, name AS demangledName,
  name AS shortName, name AS mangledName, 1 AS launchType, 1 AS cacheConfig, 64 AS registersPerThread, 132 AS gridX,
  1 AS gridY, 1 AS gridZ, 256 AS blockX, 1 AS blockY, 1 AS blockZ, 0 AS staticSharedMemory,
  49152 AS dynamicSharedMemory, 0 AS localMemoryPerThread, 0 AS localMemoryTotal, correlation AS gridId,
  65536 AS sharedMemoryExecuted, NULL AS graphNodeId, 0 AS sharedMemoryLimitConfig, NULL AS qmdBulkReleaseDone,
  NULL AS qmdPreexitDone, NULL AS qmdLastCtaDone, NULL AS graphId, NULL AS clusterX, NULL AS clusterY, NULL AS clusterZ,
  NULL AS clusterSchedulingPolicy, NULL AS maxPotentialClusterSize, NULL AS maxActiveClusters,
  NULL AS sharedMemoryRequestedPercentage
  FROM launches;
