-- 281476654432256 is process 100, and 281476654432356 its thread 100.
create table StringIds (id integer not null primary key, value text);
insert into StringIds values (1, 'cudaLaunchKernel_v7000'), (2, 'cudaMemcpy_v3020'), (3, 'gemm(float*)'), (4, 'step'),
  (5, 'API_TOKEN=hunter2'), (6, 'main'), (7, 'spin'), (8, 'app');
create table META_DATA_CAPTURE (name, value);
insert into META_DATA_CAPTURE values ('RATE_HZ', '1000'), ('PROCESS_0:ENVIRONMENT_VARIABLE', 'API_TOKEN=hunter2');
create table CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId, returnValue);
insert into CUPTI_ACTIVITY_KIND_RUNTIME values (2000000, 2500000, 281476654432356, 2, 1, 0), (5500000, 8000000, 281476654432356, 3, 2, 0);
create table CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ);
insert into CUPTI_ACTIVITY_KIND_KERNEL values (3000000, 5000000, 0, 7, 2, 281476654432256, 3, 4, 1, 1, 64, 1, 1);
create table CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, streamId, correlationId, globalPid, bytes, copyKind, srcKind, dstKind);
insert into CUPTI_ACTIVITY_KIND_MEMCPY values (6000000, 7000000, 0, 7, 3, 281476654432256, 4096, 1, 0, 2);
create table CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (deviceId, streamId, eventId, correlationId, globalPid);
insert into CUPTI_ACTIVITY_KIND_SYNCHRONIZATION values (5, 7, 4294967295, 3, 281476654432256);
create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, streamId, correlationId, globalPid, graphId);
insert into CUPTI_ACTIVITY_KIND_GRAPH_TRACE values (7100000, 7400000, 0, 7, 2, 281476654432256, 6);
create table NVTX_EVENTS (start, end, eventType, text, globalTid, textId, domainId);
insert into NVTX_EVENTS values (1000000, 9000000, 59, null, 281476654432356, 4, 1), (0, null, 75, 'mine', 281476654432356, null, 1),
  (8100000, 8200000, 59, 'aten::mm, seq = 3, op_id = 12, sizes = [[8, 4]]', 281476654432356, null, 0),
  (8500000, null, 59, 'never ends', 281476654432356, null, 0);
create table COMPOSITE_EVENTS (id, start, globalTid, cpuCycles);
insert into COMPOSITE_EVENTS values (1, 4000000, 281476654432356, 1);
create table SAMPLING_CALLCHAINS (id, symbol, module, stackDepth);
insert into SAMPLING_CALLCHAINS values (1, 7, 8, 0), (1, 6, 8, 1);
create table TARGET_INFO_GPU (id, name, uuid, smCount);
insert into TARGET_INFO_GPU values (1, 'Made-up GPU', 'abc', 8);
create table SCHED_EVENTS (start);
insert into SCHED_EVENTS values (1), (2);
create table TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
insert into TARGET_INFO_CUDA_DEVICE values (1, 0, 100), (0, 0, 200);
