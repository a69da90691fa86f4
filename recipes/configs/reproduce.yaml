# The plan of `lovec reproduce`. recipes/reproduced has its adapters.
format_version: 2
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: [data/answers.jsonl]

# Each step runs in --output, gets --data, and writes the folder of its name.
steps:
  sft: train sft --config recipes/configs/sft_scores_cpu.yaml --model $model --max_answers 600

  # These four take the same steps on the same answers, which SFT has not seen.
  grpo: train grpo --model sft
  more_sft: >-
    train sft --config recipes/configs/sft_scores_cpu.yaml --model sft --learning_rate 2e-4
    --max_steps 40 --warmup_steps 0.1 --first_answer 600 --train_sampling_strategy sequential
    --logging_steps 4
  dpo: >-
    train dpo --model sft --pairs scores --learning_rate 5e-5 --per_device_train_batch_size 2
    --max_steps 40 --first_answer 600 --train_sampling_strategy sequential --logging_steps 4
  orpo: >-
    train orpo --model sft --pairs scores --learning_rate 2e-4 --per_device_train_batch_size 2
    --max_steps 40 --first_answer 600 --train_sampling_strategy sequential --logging_steps 4

  table: >-
    evaluate --model sft --compare grpo more_sft dpo orpo --peers recipes/reproduced/uqlm.jsonl
    --methods lovec constant --groups closed-book --dev-limit 0

  # These run only with --evidence.
  grpo_free: >-
    train grpo --config recipes/configs/grpo_free_cpu.yaml --model sft --evidence $evidence
    --learning_rate 2e-4 --beta 0 --text_weight 0.03 --num_generations 2 --max_steps 24
  own_answers: >-
    evaluate --model grpo_free --compare sft --base-model sft --mode free-form --evidence $evidence
    --groups closed-book --dev-limit 0 --limit 100 --max-new-tokens 80
  own_answers_sft: >-
    evaluate --model sft --base-model sft --mode free-form --evidence $evidence
    --groups closed-book --dev-limit 0 --limit 100 --max-new-tokens 80
