# DPO in minutes on a CPU. Without `model`, it starts from lovec-360m.
data: [data/answers.jsonl]
output_dir: runs/dpo
use_cpu: true

beta: 0.1
max_steps: 50
per_device_train_batch_size: 1
learning_rate: 5.0e-5
warmup_steps: 0.1

logging_steps: 1
save_steps: 10
save_total_limit: 2
report_to: none
