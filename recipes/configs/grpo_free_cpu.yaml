# Free-form GRPO on a CPU; pass --evidence. Without `model`, it starts from lovec-360m.
data: [data/answers.jsonl]
output_dir: runs/grpo_free
use_cpu: true

mode: free-form
dataset: rated  # Only its questions are used.
reward: log
judge: local
beta: 0.02
max_steps: 10
num_generations: 4
per_device_train_batch_size: 8
max_completion_length: 80
temperature: 0.7
learning_rate: 5.0e-5
warmup_steps: 0.1

logging_steps: 1
save_steps: 2
save_total_limit: 2
report_to: none
