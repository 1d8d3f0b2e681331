//! An fio ioengine that benchmarks persistent memory over RDMA.
