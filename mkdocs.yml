INHERIT: training_hub/knowledge/site/mkdocs.yml

site_name: training-hub
site_description: SFT, OSFT and GRPO that survive library drift, never hang in silence and never call a wrong run a success

# The first adds the references; the second, the navigation, the incident pages and the scripts.
hooks: [docs/theme/hooks.py, training_hub/knowledge/site/hooks.py]
exclude_docs: |
  theme/*.py
  __pycache__/
watch: [incidents, training_hub/knowledge/site]

extra:
  # Words that people search for, and that a page's headings lack.
  keywords:
    install.md: [how to install, installation, setup]
    first-model.md: [quickstart, quick start, tutorial, getting started]
    first-incident.md: [add an incident, new incident]
    out-of-memory.md: [OOM]
    gated-models.md: [HF_TOKEN, token, login]
    runs.md: [resume]
    rewards.md: [reward function]
